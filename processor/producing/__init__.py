"""`driftline produce file`: a table's rows as the records that a stream reads."""
