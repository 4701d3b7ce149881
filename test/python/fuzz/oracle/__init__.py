"""What a program must give. Nothing here uses Downhaul."""
