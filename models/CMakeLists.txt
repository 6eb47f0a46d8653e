tutti_folder(models COLD)
