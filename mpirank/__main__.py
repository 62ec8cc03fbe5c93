from mpirank.cli.main import main

main()
