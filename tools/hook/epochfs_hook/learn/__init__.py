"""What a dataset reads for an index: known from its class, or learned from its first samples."""
