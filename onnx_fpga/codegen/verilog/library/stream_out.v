// Turns the reading side of a FIFO into an AXI4-Stream with frames of WORDS words.
module DESIGN_stream_out #(
    parameter WIDTH = 1,
    parameter WORDS = 1,
    parameter BITS = 1
) (
    input wire clk,
    input wire rst,
    input wire ready,
    output wire pop,
    input wire [WIDTH-1:0] out,
    output wire [WIDTH-1:0] tdata,
    output reg tvalid,
    input wire tready,
    output reg tlast
);
    localparam integer LAST = WORDS - 1;
    localparam [BITS-1:0] ONE = 1;
    reg [BITS-1:0] popped;
    wire is_last = popped == LAST[BITS-1:0];
    assign pop = ready && (!tvalid || tready);
    // The FIFO's memory has no reset, and must not show through.
    assign tdata = tvalid ? out : {WIDTH{1'b0}};
    always @(posedge clk)
        if (rst) begin
            popped <= {BITS{1'b0}};
            tvalid <= 1'b0;
            tlast <= 1'b0;
        end else begin
            if (!tvalid || tready) tvalid <= ready;
            if (pop) tlast <= is_last;
            if (pop) popped <= is_last ? {BITS{1'b0}} : popped + ONE;
        end
endmodule
