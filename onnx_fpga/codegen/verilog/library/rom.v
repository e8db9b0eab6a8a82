// Constant words, one to a line of FILE.
module DESIGN_rom #(
    parameter WIDTH = 1,
    parameter DEPTH = 2,
    parameter FILE = "",
    parameter ADDRESS_BITS = 1
) (
    input wire clk,
    input wire [ADDRESS_BITS-1:0] address,
    output reg [WIDTH-1:0] data
);
    reg [WIDTH-1:0] words [0:DEPTH-1];
    initial if (FILE != "") $readmemh(FILE, words);
    always @(posedge clk) data <= words[address];
endmodule
