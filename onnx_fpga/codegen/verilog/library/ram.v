// One writer and one reader. The design never uses a word that it reads while writing it.
// `ramstyle` tells Quartus where the words lie, and `ram_style` tells other tools.
module DESIGN_ram #(
    parameter WIDTH = 1,
    parameter DEPTH = 2,
    parameter ADDRESS_BITS = 1,
    parameter IN_BLOCKS = 1
) (
    input wire clk,
    input wire write,
    input wire [ADDRESS_BITS-1:0] write_address,
    input wire [WIDTH-1:0] write_data,
    input wire read,
    input wire [ADDRESS_BITS-1:0] read_address,
    output reg [WIDTH-1:0] read_data
);
    generate if (IN_BLOCKS) begin : in_blocks
        (* ramstyle = "BLOCK_NAME, no_rw_check", ram_style = "block", no_rw_check *)
        reg [WIDTH-1:0] words [0:DEPTH-1];
        always @(posedge clk) if (write) words[write_address] <= write_data;
        always @(posedge clk) if (read) read_data <= words[read_address];
    end else begin : in_cells
        (* ramstyle = "MLAB, no_rw_check", ram_style = "distributed", no_rw_check *)
        reg [WIDTH-1:0] words [0:DEPTH-1];
        always @(posedge clk) if (write) words[write_address] <= write_data;
        always @(posedge clk) if (read) read_data <= words[read_address];
    end endgenerate
endmodule
