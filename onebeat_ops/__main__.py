from onebeat_ops.cli import main

main(prog_name="onebeat")
