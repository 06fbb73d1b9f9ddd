import psutil


def kill_process_tree(parent_pid, include_parent=True):
    try:
        parent = psutil.Process(parent_pid)
        for process in [*parent.children(recursive=True), parent]:
            process.kill()
    except psutil.NoSuchProcess:
        pass
