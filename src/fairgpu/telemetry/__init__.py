"""Reading what GPUs and jobs are doing. Anything here may be slow or fail, so none of it runs on the controller.

For GPUs read readings.py and then gpus.py, which asks nvml.py and dcgm.py. users.py tells from their answers who
uses a GPU, with the help of processes.py. For jobs read progress.py.
"""
