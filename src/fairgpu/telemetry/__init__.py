"""What GPUs and jobs are doing. Reading them may be slow or fail, so it is never done on the controller's thread.

sampling.py    asks nvml.py and dcgm.py for readings (readings.py), in which gpu_faults.py finds faults
kernel_log.py  reads the XIDs that NVML does not deliver
gpu_users.py   finds who uses each GPU, with the help of processes.py
progress.py    reads jobs' progress from their logs
activity.py    adds readings and progress to attempts in the step, where idle.py finds the idle ones
outsiders.py   sets aside, in the step, the GPUs that others use
settings.py    the `telemetry` section of the configuration, and tables.py the tables

controller/telemetry_monitor.py runs the threads that read.
"""
