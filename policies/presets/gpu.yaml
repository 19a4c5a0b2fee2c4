# Graphics processors, for computing and rendering
filesystem:
  # NVIDIA's; every maker's render nodes, which reach no display; AMD's ROCm; WSL 2's
  devices: [/dev/nvidia*, /dev/nvidia-caps/*, /dev/dri/renderD*, /dev/kfd*, /dev/dxg*]
