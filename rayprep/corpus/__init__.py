"""The stored format: Megatron's files, with receipts, counts and a manifest beside them."""
