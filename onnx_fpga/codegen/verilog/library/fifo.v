// A writer reserves a place while there is room, and pushes its word any time later. A reader pops
// while a word is ready, and has it on `out` from the next cycle until its next pop.
module DESIGN_fifo #(
    parameter WIDTH = 1,
    parameter DEPTH = 2,
    // Enough for an address: 2**BITS >= DEPTH.
    parameter BITS = 1,
    parameter IN_BLOCKS = 1
) (
    input wire clk,
    input wire rst,
    output wire room,
    input wire reserve,
    input wire push,
    input wire [WIDTH-1:0] in,
    output wire ready,
    input wire pop,
    output wire [WIDTH-1:0] out
);
    localparam integer LAST = DEPTH - 1;
    localparam [BITS:0] ONE = 1;
    reg [BITS-1:0] head, tail;
    // Each count is stored so that its top bit is the flag, which then needs no logic.
    reg [BITS:0] minus_free, minus_filled;
    // Room comes back a cycle late, so that no path leads from the reader's logic to the writer's.
    reg popped;
    always @(posedge clk) popped <= pop && !rst;
    assign room = minus_free[BITS];
    assign ready = minus_filled[BITS];
    wire wraps_head = DEPTH != 1 << BITS && head == LAST[BITS-1:0];
    wire wraps_tail = DEPTH != 1 << BITS && tail == LAST[BITS-1:0];
    always @(posedge clk)
        if (rst) begin
            head <= {BITS{1'b0}};
            tail <= {BITS{1'b0}};
            minus_free <= ~LAST[BITS:0];
            minus_filled <= {BITS+1{1'b0}};
        end else begin
            if (push) head <= wraps_head ? {BITS{1'b0}} : head + ONE[BITS-1:0];
            if (pop) tail <= wraps_tail ? {BITS{1'b0}} : tail + ONE[BITS-1:0];
            if (reserve != popped) minus_free <= minus_free + {{BITS{popped}}, 1'b1};
            if (push != pop) minus_filled <= minus_filled + {{BITS{push}}, 1'b1};
        end
    DESIGN_ram #(.WIDTH(WIDTH), .DEPTH(DEPTH), .ADDRESS_BITS(BITS), .IN_BLOCKS(IN_BLOCKS)) memory (
        .clk(clk), .write(push), .write_address(head), .write_data(in),
        .read(pop), .read_address(tail), .read_data(out)
    );
endmodule
