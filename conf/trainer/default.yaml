# Arguments of Lightning's Trainer. Add any other with a plus: +trainer.max_time=00:01:00:00
accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
precision: auto  # 32 or bf16-mixed; auto: bf16 for large layers on a CPU with instructions for it
