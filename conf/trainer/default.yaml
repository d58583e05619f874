# Arguments of Lightning's Trainer. Add any other with a plus: +trainer.max_time=00:01:00:00
accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
precision: 32
