"""What operators use: the command line, the console, Flower's buttons and the demo."""
