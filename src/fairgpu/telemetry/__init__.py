"""Reading what GPUs and jobs are doing. Anything here may be slow or fail, so none of it runs on the controller.

For GPUs read readings.py and then gpus.py, which asks nvml.py and dcgm.py. For jobs read progress.py.
"""
