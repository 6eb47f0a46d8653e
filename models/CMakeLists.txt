tutti_folder(models)
