"""Depth against breadth: what each way of spending a budget tells about the arms."""
