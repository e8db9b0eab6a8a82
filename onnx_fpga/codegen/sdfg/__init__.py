"""The finished design as a DaCe SDFG. Importing this takes a second, so the rest does it late."""
