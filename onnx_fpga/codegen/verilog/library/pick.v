// One of WAYS words.
module DESIGN_pick #(
    parameter WIDTH = 1,
    parameter WAYS = 2,
    parameter CHOICE_BITS = 1
) (
    input wire [WAYS*WIDTH-1:0] options,
    input wire [CHOICE_BITS-1:0] choice,
    output wire [WIDTH-1:0] picked
);
    // An array, since a product in a part select could take a DSP.
    wire [WIDTH-1:0] words [0:WAYS-1];
    genvar n;
    generate for (n = 0; n < WAYS; n = n + 1) begin : each
        assign words[n] = options[n*WIDTH +: WIDTH];
    end endgenerate
    assign picked = words[choice];
endmodule
