"""Why a candidate lost: explaining a run, showing one of its cases, and exporting its turns."""
