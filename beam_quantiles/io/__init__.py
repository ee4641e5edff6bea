"""Tables in and out, through Beam's FileSystems."""
