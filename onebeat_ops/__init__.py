"""What operators use: the command line, the status page, Flower's buttons and the demo."""
