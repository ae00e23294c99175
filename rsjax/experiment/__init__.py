"""A whole run, from a config to a scored model in a folder."""
