from pi_rpc.cli.main import main

main()
