"""Reading the record: history, verification and reproduction."""
