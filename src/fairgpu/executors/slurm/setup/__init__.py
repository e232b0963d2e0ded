"""What an administrator does to Slurm itself. The command line runs this, and the server never does.

conf_file.py     reads slurm.conf as Slurm does, and replaces it
conf_edits.py    puts the gate into that file, and takes it out
controller.py    the controller's file, who may command it, and a reconfigure that harms no job
associations.py  copies for the twin of associations that are tied to a partition
advice.py        the settings that weaken governing, for `govern` and `doctor`
govern.py, release.py and bare.py do the work of `fairgpu slurm govern`, `release` and `configure`
"""
