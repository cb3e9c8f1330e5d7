"""Pure numerics: tasks, algorithms and the kernel that plays them. No I/O."""
