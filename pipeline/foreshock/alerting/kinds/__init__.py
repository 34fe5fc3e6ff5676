"""The kinds of alert, a file for each family. `registry` lists them."""
