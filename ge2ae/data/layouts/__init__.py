"""One file for each layout. Each defines `LAYOUT`, and is found without being listed anywhere."""
