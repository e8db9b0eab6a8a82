// An Avalon-MM host with bursts and pipelined reads, which the clients take in turn. Addresses are
// in bytes. The memory must be reset with it, so that no answer to an earlier read arrives later.
module DESIGN_dram_host #(
    parameter CLIENTS = 1,
    // A bit for each client that stores. The others load.
    parameter [CLIENTS-1:0] STORES = 0,
    parameter PORT_BITS = 256,
    parameter BITS = 1
) (
    input wire clk,
    input wire rst,
    input wire [CLIENTS-1:0] request,
    input wire [CLIENTS*32-1:0] address,
    input wire [CLIENTS*8-1:0] length,
    output wire [CLIENTS-1:0] granted,
    output wire [CLIENTS-1:0] moves,
    input wire [CLIENTS*PORT_BITS-1:0] store,
    output reg [PORT_BITS-1:0] load,
    output reg [31:0] mem_address,
    output reg [7:0] mem_burstcount,
    output reg mem_read,
    output reg mem_write,
    output wire [PORT_BITS-1:0] mem_writedata,
    input wire mem_waitrequest,
    input wire mem_readdatavalid,
    input wire [PORT_BITS-1:0] mem_readdata
);
    // The client to serve next: the first after the last one served, or else the first of all.
    reg [BITS-1:0] served, chosen;
    reg [31:0] chosen_address;
    reg [7:0] chosen_length, left;
    reg chosen_stores;
    integer pass, n;
    always @* begin
        {chosen, chosen_address, chosen_length, chosen_stores} = {BITS+41{1'b0}};
        for (pass = 0; pass < 2; pass = pass + 1)
            for (n = CLIENTS - 1; n >= 0; n = n - 1)
                if (request[n] && (pass == 0 || {1'b0, served} < n[BITS:0]))
                    {chosen, chosen_address, chosen_length, chosen_stores} =
                        {n[BITS-1:0], address[n*32 +: 32], length[n*8 +: 8], STORES[n]};
    end

    wire has_room;
    wire stores_word = mem_write && !mem_waitrequest;
    wire is_free = mem_write ? stores_word && left == 8'd1 : !mem_read || !mem_waitrequest;
    wire starts = is_free && has_room && |request;
    assign mem_writedata = mem_write ? store[served*PORT_BITS +: PORT_BITS] : {PORT_BITS{1'b0}};
    always @(posedge clk)
        if (rst) begin
            {mem_read, mem_write, mem_address, mem_burstcount, served} <= {BITS+42{1'b0}};
        end else if (is_free) begin
            mem_read <= starts && !chosen_stores;
            mem_write <= starts && chosen_stores;
            if (starts) {mem_address, mem_burstcount, served} <= {chosen_address, chosen_length, chosen};
        end
    always @(posedge clk) left <= starts ? chosen_length : left - {7'd0, stores_word};

    // Reads are answered in order, so a queue says whose each word is.
    wire reads_ready;
    wire [BITS-1:0] reader;
    wire [7:0] read_length;
    reg has_read, arrives;
    reg [7:0] arrived;
    wire ends_read = arrives && arrived == read_length;
    wire takes_read = reads_ready && (!has_read || ends_read);
    wire starts_read = starts && !chosen_stores;
    DESIGN_fifo #(.WIDTH(BITS + 8), .DEPTH(32), .BITS(5), .IN_BLOCKS(0)) reads (
        .clk(clk), .rst(rst), .room(has_room), .reserve(starts_read), .push(starts_read),
        .in({chosen, chosen_length}), .ready(reads_ready), .pop(takes_read), .out({reader, read_length})
    );
    always @(posedge clk) begin
        load <= mem_readdata;
        arrives <= !rst && mem_readdatavalid;
        has_read <= !rst && (takes_read || has_read && !ends_read);
        arrived <= rst || ends_read ? 8'd1 : arrived + {7'd0, arrives};
    end

    genvar client;
    generate for (client = 0; client < CLIENTS; client = client + 1) begin : each
        localparam [BITS-1:0] OWN = client;
        assign granted[client] = starts && chosen == OWN;
        assign moves[client] = STORES[client] ? stores_word && served == OWN : arrives && reader == OWN;
    end endgenerate
endmodule
