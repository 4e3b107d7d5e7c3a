"""The rules that lead from jobs' progress to alerts. They use no files, no sockets and no clock.

`status_file` reads torch_npu's format. `launches` sorts processes into jobs, and `ranks` says what can be
believed of each. `hangs` and `slowdowns` judge one job, and `watcher` keeps the jobs and their alerts.
"""
