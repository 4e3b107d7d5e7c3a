"""The reader of torch_npu's `FRAMEWORK/` folder: operators, steps, the task queue, memory and collections."""
