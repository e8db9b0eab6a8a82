// Joins two parts of a kernel, of which one runs LEAD steps ahead. Each takes PERIOD steps a frame.
module DESIGN_link #(
    parameter LEAD = 1,
    parameter PERIOD = 1,
    // The cycles that the leader's last store needs before the follower may read it.
    parameter SETTLING = 0,
    parameter LEAD_BITS = 1,
    parameter PERIOD_BITS = 1,
    // Enough for the frames between the two, with a sign.
    parameter FRAME_BITS = 3
) (
    input wire clk,
    input wire rst,
    input wire leader_steps,
    input wire follower_steps,
    // The leader has its whole lead, and may go on only with the follower.
    output wire is_ahead,
    // The leader has finished the follower's frame, so the follower may go on alone.
    output wire is_done
);
    localparam integer MINUS_LEAD = -LEAD;
    localparam integer LAST_BUT_ONE = PERIOD - 2;
    localparam [PERIOD_BITS:0] ONE = 1;
    // Each count is stored so that its top bit is a flag.
    reg [LEAD_BITS:0] minus_shortfall;
    reg [PERIOD_BITS:0] leader_left, follower_left;
    reg [FRAME_BITS-1:0] minus_frames;
    reg [SETTLING:0] settling;
    assign is_ahead = !minus_shortfall[LEAD_BITS];
    assign is_done = minus_frames[FRAME_BITS-1];
    wire leader_ends = leader_steps && leader_left[PERIOD_BITS];
    wire follower_ends = follower_steps && follower_left[PERIOD_BITS];
    wire [SETTLING+1:0] ended = {settling, leader_ends};
    wire has_settled = ended[SETTLING+1];
    always @(posedge clk)
        if (rst) begin
            minus_shortfall <= MINUS_LEAD[LEAD_BITS:0];
            leader_left <= LAST_BUT_ONE[PERIOD_BITS:0];
            follower_left <= LAST_BUT_ONE[PERIOD_BITS:0];
            minus_frames <= {FRAME_BITS{1'b0}};
            settling <= {SETTLING+1{1'b0}};
        end else begin
            if (leader_steps != follower_steps)
                minus_shortfall <= minus_shortfall + {{LEAD_BITS{follower_steps}}, 1'b1};
            if (leader_steps)
                leader_left <= leader_left[PERIOD_BITS] ? LAST_BUT_ONE[PERIOD_BITS:0] : leader_left - ONE;
            if (follower_steps)
                follower_left <= follower_left[PERIOD_BITS] ? LAST_BUT_ONE[PERIOD_BITS:0] : follower_left - ONE;
            if (has_settled != follower_ends)
                minus_frames <= minus_frames + {{FRAME_BITS-1{has_settled}}, 1'b1};
            settling <= ended[SETTLING:0];
        end
endmodule
