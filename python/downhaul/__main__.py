from _downhaul_command import start

start()
