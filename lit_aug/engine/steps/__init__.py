"""What transforms describe: steps, with their random parameters already drawn."""
