"""The vault proxy: the only way out, and the only service that holds secrets."""
