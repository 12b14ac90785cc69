"""Users' data files, as a `Table`. `Data` checks what they hold."""
