from marl_rllib.cli.main import main

main()
