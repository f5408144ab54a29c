"""The steps that all formats share: from the contents of files to one data set's variables, axes and time order."""
