# The commands in bin/.
