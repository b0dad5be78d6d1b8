from raysearch.runs.folder import RunFolder
def write_report(run: RunFolder) -> str:
    return run.write_report("")
