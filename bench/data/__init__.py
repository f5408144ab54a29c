"""Loading a data set from a card or from files, and splitting its snapshots into windows."""
