"""The commands that check, change and mend a stream from outside its workers."""
