target_sources(DownhaulCompiler PRIVATE Origins.cpp Probes.cpp Recorder.cpp Sites.cpp)
