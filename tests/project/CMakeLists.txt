verbena_command_test(project.layers layers_test)
verbena_command_test(project.coverage coverage_test)
verbena_command_test(project.install install_test ENV CMAKE=${CMAKE_COMMAND})
