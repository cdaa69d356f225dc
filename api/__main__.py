from supervisor_graphs.cli import main

main()
