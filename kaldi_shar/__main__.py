from kaldi_shar.cli.main import main

main()
