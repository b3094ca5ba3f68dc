"""What a result folder holds, and how it is written."""
