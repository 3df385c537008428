"""The records behind the manual, and the code that makes its tables from them."""
