"""What the library returns, and how it is printed and saved."""
