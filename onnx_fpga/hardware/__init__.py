"""What engines are built from: boards, costs, the kernel builder and reusable blocks."""
