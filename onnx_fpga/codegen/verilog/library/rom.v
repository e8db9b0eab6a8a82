// Constant words, one to a line of FILE. They are in hexadecimal if that gives lines of exactly
// WIDTH bits, and else in binary. `romstyle` tells Quartus where they lie, and `rom_style` others.
module DESIGN_rom #(
    parameter WIDTH = 1,
    parameter DEPTH = 2,
    parameter FILE = "",
    parameter ADDRESS_BITS = 1,
    parameter IN_BLOCKS = 1
) (
    input wire clk,
    input wire [ADDRESS_BITS-1:0] address,
    output reg [WIDTH-1:0] data
);
    generate if (IN_BLOCKS) begin : in_blocks
        (* romstyle = "BLOCK_NAME", rom_style = "block" *) reg [WIDTH-1:0] words [0:DEPTH-1];
        initial if (FILE != "" && WIDTH % 4 == 0) $readmemh(FILE, words);
        initial if (FILE != "" && WIDTH % 4 != 0) $readmemb(FILE, words);
        always @(posedge clk) data <= words[address];
    end else begin : in_cells
        (* romstyle = "logic" *) reg [WIDTH-1:0] words [0:DEPTH-1];
        initial if (FILE != "" && WIDTH % 4 == 0) $readmemh(FILE, words);
        initial if (FILE != "" && WIDTH % 4 != 0) $readmemb(FILE, words);
        always @(posedge clk) data <= words[address];
    end endgenerate
endmodule
